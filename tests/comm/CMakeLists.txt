tessera_add_test(comm collective_test.cpp failure_test.cpp mesh_test.cpp rows_test.cpp trial.cpp)
set_tests_properties(comm PROPERTIES TIMEOUT 600)

if(NOT mpirun)
  return()
endif()

function(tessera_add_mpi_test name)
  add_test(NAME mpi-${name} COMMAND ${ARGN})
  set_tests_properties(mpi-${name} PROPERTIES TIMEOUT 300 PROCESSORS 4 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endfunction()

# The same cases as on threads. Their tags say how many processes they can use, and all must take them in one order.
set(suite $<TARGET_FILE:test-comm> --order decl)
tessera_add_mpi_test(comm-2 ${mpirun} -n 2 ${suite} [any],[large])
tessera_add_mpi_test(comm-4 ${mpirun} -n 4 ${suite} [any],[four])
tessera_add_mpi_test(comm-6 ${mpirun} -n 6 ${suite} [any])
# On three hosts, which take the processes in turn, groups use MPI's collectives.
set(on_hosts sh -c "TESSERA_HOST=host$((OMPI_COMM_WORLD_RANK % 3)) exec \"$@\"" sh)
tessera_add_mpi_test(comm-hosts ${mpirun} -n 6 ${on_hosts} ${suite} [any])
set(on_own_hosts sh -c "TESSERA_HOST=host$OMPI_COMM_WORLD_RANK exec \"$@\"" sh)
tessera_add_mpi_test(comm-hosts-4 ${mpirun} -n 4 ${on_own_hosts} ${suite} [four])

function(tessera_add_mpi_program name)
  add_executable(test-${name} ${ARGN})
  tessera_configure_target(test-${name})
  target_compile_options(test-${name} PRIVATE -Og)
  set_target_properties(test-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

tessera_add_mpi_program(mpi mpi_collectives_test.cpp mpi_test.cpp)
target_include_directories(test-mpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test-mpi PRIVATE tessera-test-support MPI::MPI_CXX)
tessera_add_mpi_test(alone $<TARGET_FILE:test-mpi> [alone])
tessera_add_mpi_test(launch ${mpirun} -n 4 $<TARGET_FILE:test-mpi> --order decl [four])
tessera_add_mpi_test(collectives ${mpirun} -n 6 ${on_hosts} $<TARGET_FILE:test-mpi> --order decl [three-hosts])
tessera_add_mpi_test(one-thread ${mpirun} -n 6 ${on_hosts} $<TARGET_FILE:test-mpi> [one-thread])

tessera_add_mpi_program(lost-rank lost_rank.cpp)
target_link_libraries(test-lost-rank PRIVATE tessera::tessera MPI::MPI_CXX)
function(tessera_add_lost_rank_test fate moment message)
  tessera_add_mpi_test(${fate}-${moment} ${mpirun} ${ARGN} -n 4 $<TARGET_FILE:test-lost-rank> ${fate} ${moment})
  set_tests_properties(mpi-${fate}-${moment} PROPERTIES PASS_REGULAR_EXPRESSION "${message}")
endfunction()
set(the_sum "the all-reduce of 100000 float32 over data within 2 s. rank 1 is not responding")
tessera_add_lost_rank_test(stop before "rank 1 did not join ${the_sum}")
tessera_add_lost_rank_test(stop during "did not finish its part of ${the_sum}")
tessera_add_lost_rank_test(stop after "rank 1 did not end within 2 s")
# mpirun ends a run in which a process dies, and names it; with recovery it leaves that to the other ranks.
tessera_add_lost_rank_test(kill during "rank 1 .*signal 9")
tessera_add_lost_rank_test(kill before "rank 1 did not join ${the_sum}" --enable-recovery)
# Between hosts it is named before any wait has lasted for the deadline, also if the others are inside a collective.
foreach(moment before inside after)
  tessera_add_mpi_test(lost-host-${moment} ${mpirun} -n 4 ${on_hosts} $<TARGET_FILE:test-lost-rank> stop ${moment} 6)
  set_tests_properties(mpi-lost-host-${moment} PROPERTIES FAIL_REGULAR_EXPRESSION "within 6 s;Segmentation"
    PASS_REGULAR_EXPRESSION "rank 1 on the host host1 is not responding: nothing has come from it for 2 s")
endforeach()

if(TESSERA_BUILD_PROGRAMS)
  tessera_add_mpi_test(own-communicator ${mpirun} -n 4 $<TARGET_FILE:own_communicator>)
  tessera_add_mpi_test(bench ${mpirun} -n 2 $<TARGET_FILE:tessera-bench> step qwen3-moe-tiny --set num_hidden_layers=1
    --mesh expert=2 --batch 2 --seq 16 --rounds 1)
  set_tests_properties(mpi-bench PROPERTIES PASS_REGULAR_EXPRESSION "^step:[^:]*tokens_per_s_per_rank[^:]*share_of_peak[^:]*$")
  list(JOIN mpirun "$<SEMICOLON>" launcher)
  tessera_add_mpi_test(command-line ${CMAKE_COMMAND} -DTESSERA=$<TARGET_FILE:tessera-cli>
    -DMPIRUN=${launcher}$<SEMICOLON>-n$<SEMICOLON>4 -DMODEL=${PROJECT_SOURCE_DIR}/tests/data/models/qwen3
    -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/command-line -P ${CMAKE_CURRENT_SOURCE_DIR}/command_line_test.cmake)
endif()
