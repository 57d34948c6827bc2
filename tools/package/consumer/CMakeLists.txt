cmake_minimum_required(VERSION 3.16)
project(embed CXX)

find_package(Braid 0.1 REQUIRED)
add_executable(embed embed.cc)
target_link_libraries(embed PRIVATE Braid::braid)
