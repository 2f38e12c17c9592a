cmake_minimum_required(VERSION 3.16)
project(popfit_examples C)

find_package(popfit 0.1 REQUIRED)

add_executable(embed embed.c)
target_link_libraries(embed PRIVATE popfit::runtime_static)
