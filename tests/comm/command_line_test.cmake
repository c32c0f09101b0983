# Compares `tessera` under mpirun with `tessera` on threads. Needs TESSERA, MPIRUN (a list, for four processes), MODEL
# and SCRATCH.
cmake_minimum_required(VERSION 3.25)

set(train ${TESSERA} train --model ${MODEL} --data ${MODEL}/tokens.npy --batch 8 --steps 4 --lr 1e-3 --threads 1)
file(MAKE_DIRECTORY ${SCRATCH})

# Sets `result` to every step's loss and gradient norm, and to the bytes that the first rank sent.
function(numbers_of result)
  file(REMOVE ${SCRATCH}/metrics.jsonl)
  execute_process(COMMAND ${ARGN} --json --metrics ${SCRATCH}/metrics.jsonl
    OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  string(JSON numbers GET "${output}" collective_bytes)
  file(STRINGS ${SCRATCH}/metrics.jsonl steps)
  foreach(index RANGE 3)
    list(GET steps ${index} step)
    string(JSON loss GET "${step}" loss)
    string(JSON norm GET "${step}" grad_norm)
    string(APPEND numbers " ${loss} ${norm}")
  endforeach()
  set(${result} "${numbers}" PARENT_SCOPE)
endfunction()

foreach(options "--mesh;data=2,tensor=2" "--mesh;fsdp=4;--dtype;bfloat16")
  numbers_of(on_threads ${train} ${options})
  numbers_of(on_processes ${MPIRUN} ${train} ${options})
  if(NOT on_threads STREQUAL on_processes)
    message(FATAL_ERROR "With ${options}, threads give\n${on_threads}\nand processes\n${on_processes}")
  endif()
endforeach()

function(expect_failure wanted_status words)
  execute_process(COMMAND ${MPIRUN} ${train} ${ARGN} RESULT_VARIABLE status ERROR_VARIABLE errors)
  string(REGEX MATCHALL "tessera: [^\n]*${words}" copies "${errors}")
  list(LENGTH copies count)
  if(NOT status EQUAL wanted_status OR NOT count EQUAL 1)
    message(FATAL_ERROR "With ${ARGN}: wanted status ${wanted_status} and '${words}' once, got ${status}:\n${errors}")
  endif()
endfunction()

expect_failure(2 "but there are 4" --mesh data=2)
block()
  set(train ${TESSERA} generate --model ${MODEL})
  expect_failure(2 "4 processes cannot all read a pipe" --mesh data=4 --prompts -)
endblock()
# Only the first rank writes metrics, so only it meets these.
expect_failure(2 "cannot create" --mesh data=4 --metrics ${SCRATCH}/no/such/folder)
execute_process(COMMAND ${MPIRUN} ${train} --mesh data=4 --metrics /dev/full RESULT_VARIABLE status ERROR_VARIABLE errors)
if(NOT status EQUAL 0 OR NOT errors MATCHES "cannot write it.*goes on without this log.*step 4/4")
  message(FATAL_ERROR "A full log must cost only the log, but the status is ${status}:\n${errors}")
endif()
