tessera_add_test(text chat_test.cpp corpus_test.cpp event_file_test.cpp tokenizer_test.cpp
  chat_masks_test.cpp chat_rows_test.cpp jinja_test.cpp)
