# Finds what tessera::tessera links beyond the core, for text, data files and the hub. It is read as CoreLibraries.cmake
# is, and after it.

tessera_find_package(OpenSSL COMPONENTS Crypto)
tessera_find_library(pcre2 PCRE2 pcre2.h pcre2-8)
tessera_find_library(sentencepiece SENTENCEPIECE sentencepiece_processor.h sentencepiece)
tessera_find_library(utf8proc UTF8PROC utf8proc.h utf8proc)
tessera_find_library(zlib ZLIB zlib.h z)
tessera_find_library(zstd ZSTD zstd.h zstd)

if(TESSERA_WITH_PARQUET AND NOT TARGET Parquet::parquet_shared)
  tessera_find_package(Parquet CONFIG)
endif()
if(TESSERA_WITH_CURL AND NOT TARGET CURL::libcurl)
  tessera_find_package(CURL)
endif()
