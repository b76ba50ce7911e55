# Runs on the staged files. Distributions keep manual pages compressed.
set(root ${CPACK_TEMPORARY_DIRECTORY})
file(GLOB_RECURSE pages ${root}/ibrelay.1)
execute_process(COMMAND gzip -9 --no-name ${pages} COMMAND_ERROR_IS_FATAL ANY)

# A tarball has bin, lib and share at its top. Its configuration is only a sample, since unpacking
# a newer tarball would overwrite one in etc.
if(CPACK_GENERATOR STREQUAL "TGZ")
  set(prefix ${root}${CPACK_INSTALL_PREFIX})
  file(RENAME ${prefix}/etc/ibrelay/ibrelay.yaml ${prefix}/share/ibrelay/ibrelay.yaml)
  foreach(folder IN ITEMS bin lib share)
    file(RENAME ${prefix}/${folder} ${root}/${folder})
  endforeach()
  file(REMOVE_RECURSE ${root}/usr)
endif()
