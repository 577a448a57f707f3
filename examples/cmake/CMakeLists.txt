# Each shape has a header of its own, made from tilings.json:
#     cmake -B build && cmake --build build && build/layers
cmake_minimum_required(VERSION 3.18)
project(layers C)

find_program(TILETUNE tiletune REQUIRED)
set(TILINGS ${CMAKE_CURRENT_SOURCE_DIR}/tilings.json)

# tiletune leaves a header alone unless its content changes. So the stamp records that the command
# has run, and only a source whose own tiling changed is compiled again.
function(add_tiling target name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/tilings)
  add_custom_command(
    OUTPUT ${folder}/${name}.stamp
    BYPRODUCTS ${folder}/${name}.h
    COMMAND ${TILETUNE} build ${ARGN} --db ${TILINGS} --exact
            --emit header --prefix ${name} -o ${folder}/${name}.h
    COMMAND ${CMAKE_COMMAND} -E touch ${folder}/${name}.stamp
    DEPENDS ${TILINGS}
    VERBATIM)
  add_custom_target(${name}_tiling DEPENDS ${folder}/${name}.stamp)
  add_dependencies(${target} ${name}_tiling)
  target_include_directories(${target} PRIVATE ${folder})
endfunction()

add_executable(layers main.c up.c down.c)
add_tiling(layers up matmul m=512 k=4096 n=11008 --device ascend910b2)
add_tiling(layers down matmul m=512 k=11008 n=4096 --device ascend910b2)
