tessera_add_test(text chat_test.cpp corpus_test.cpp event_file_test.cpp sentencepiece_test.cpp tokenizer_test.cpp)
