# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/attention
cmake_minimum_required(VERSION 3.16)
project(attention LANGUAGES CXX)

find_package(serrate 1.0 REQUIRED)

add_executable(attention attention.cpp)
target_compile_features(attention PRIVATE cxx_std_17)
target_link_libraries(attention PRIVATE serrate::serrate)
