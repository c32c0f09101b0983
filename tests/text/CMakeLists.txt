tessera_add_test(text chat_masks_test.cpp chat_rows_test.cpp chat_test.cpp corpus_test.cpp event_file_test.cpp
  formats_test.cpp jinja_test.cpp selection_test.cpp sentencepiece_test.cpp tokenizer_test.cpp)
target_link_libraries(test-text PRIVATE tessera::zlib tessera::zstd)
target_compile_definitions(test-text PRIVATE TESSERA_WITH_PARQUET=$<BOOL:${TESSERA_WITH_PARQUET}>)
