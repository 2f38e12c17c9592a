# Tests the installed libraries, under AddressSanitizer.
cmake_minimum_required(VERSION 3.16)
project(popfit_tests C)
enable_testing()

add_compile_options(-Wall -Wextra -Wpedantic -Werror -fsanitize=address)
add_link_options(-fsanitize=address)
add_subdirectory(../examples examples)

find_package(popfit REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(listed REQUIRED IMPORTED_TARGET popfit_runtime)

function(popfit_test name source library)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${library})
  add_test(NAME ${name} COMMAND ${name} ${ARGN})
endfunction()

set(model "${CMAKE_CURRENT_SOURCE_DIR}/../../examples/digits/model.onnx")
popfit_test(compile_shared compile.c popfit::popfit "${model}" digits.popfit)
popfit_test(compile_static compile.c popfit::popfit_static "${model}" other.popfit)
popfit_test(run_shared run.c popfit::runtime digits.popfit)
popfit_test(run_static run.c popfit::runtime_static digits.popfit)
popfit_test(run_by_pkg_config run.c PkgConfig::listed digits.popfit)
set_tests_properties(compile_shared PROPERTIES FIXTURES_SETUP saved)
set_tests_properties(run_shared run_static run_by_pkg_config PROPERTIES FIXTURES_REQUIRED saved)
