# Sets `mpirun` to the tests' launcher, and `mpirun_definition` to its words for C++. Both are empty if there is none.

set(TESSERA_TEST_MPI_INTERFACE lo CACHE STRING "The network interface that mpirun may use in the tests")
set(mpirun "")
set(mpirun_definition "")

# ThreadSanitizer cannot see into MPI, and has no threads to watch there.
if(NOT TESSERA_WITH_MPI OR CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=thread")
  return()
endif()

# Shared memory and that interface only, and any number of processes on any machine.
set(words ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader
  --mca oob_tcp_if_include ${TESSERA_TEST_MPI_INTERFACE})
execute_process(COMMAND ${words} -n 1 true INPUT_FILE /dev/null OUTPUT_VARIABLE said ERROR_VARIABLE said TIMEOUT 60)
if(said MATCHES "No network interfaces")
  message(WARNING "The tests under mpirun are left out, as it will not keep to '${TESSERA_TEST_MPI_INTERFACE}'. Open MPI 5 "
    "takes loopback only where there is nothing else. Use a network namespace, or set TESSERA_TEST_MPI_INTERFACE.")
  return()
endif()
set(mpirun ${words})
list(JOIN mpirun "\",\"" words)
set(mpirun_definition "TESSERA_MPIRUN=\"${words}\"")
