# Without MPICH the rest still builds, and the lab's MPI case fails for want of this program.
find_package(PkgConfig REQUIRED)
pkg_check_modules(IBRELAY_MPICH IMPORTED_TARGET mpich)
if(IBRELAY_MPICH_FOUND)
  add_executable(checked_job mpi/checked_job.cpp)
  target_include_directories(checked_job SYSTEM PRIVATE ${IBRELAY_MPICH_INCLUDE_DIRS})
  target_link_libraries(checked_job PRIVATE ${IBRELAY_MPICH_LINK_LIBRARIES})
  set_target_properties(checked_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${LAB_BIN})
endif()
