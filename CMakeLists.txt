# The launch layer alone, for programs without Python. setup.py builds the operators.
cmake_minimum_required(VERSION 3.18)
project(torch_ext LANGUAGES NONE)

add_library(torch_ext_launch INTERFACE)
add_library(torch_ext::launch ALIAS torch_ext_launch)
set_target_properties(torch_ext_launch PROPERTIES EXPORT_NAME launch)
target_include_directories(torch_ext_launch INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/csrc/include>
  $<INSTALL_INTERFACE:include>)
target_compile_features(torch_ext_launch INTERFACE cxx_std_17 cuda_std_17)
target_compile_options(torch_ext_launch INTERFACE
  $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--extended-lambda>)

install(DIRECTORY csrc/include/ DESTINATION include)
install(TARGETS torch_ext_launch EXPORT torch_ext)
install(EXPORT torch_ext NAMESPACE torch_ext:: FILE torch_extConfig.cmake
  DESTINATION share/cmake/torch_ext)
