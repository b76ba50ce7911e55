cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(IBRELAY_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(ibrelay GIT_REPOSITORY ${IBRELAY_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(ibrelay)
else()
  find_package(ibrelay 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE ibrelay::ibrelay)
