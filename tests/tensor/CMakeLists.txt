tessera_add_test(tensor attention_test.cpp custom_vjp_test.cpp dispatch_test.cpp dropout_test.cpp functions_test.cpp
  losses_test.cpp operations.cpp property_test.cpp refusal_test.cpp runtime_names_test.cpp tensor_test.cpp
  fiber_test.cpp)
