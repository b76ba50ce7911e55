foreach(name IN ITEMS echo remote_counter remote_memory)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE ibrelay::ibrelay)
endforeach()
