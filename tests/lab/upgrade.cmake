# The suite's test does not exist yet when this file is read.
cmake_language(DEFER CALL set_tests_properties lab.upgrade PROPERTIES FIXTURES_REQUIRED released)
