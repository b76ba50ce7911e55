# Runs once for each format. The prefix decides the paths in the systemd unit.
if(CPACK_GENERATOR STREQUAL "TGZ")
  set(CPACK_INSTALL_PREFIX /usr/local)
else()
  set(CPACK_INSTALL_PREFIX /usr)
endif()
