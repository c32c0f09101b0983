# The installed package, and its archive.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tessera)

# The core's targets are in a file of their own, which names none of the other dependencies.
install(TARGETS tessera-core EXPORT tesseraCoreTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT tesseraCoreTargets NAMESPACE tessera:: DESTINATION ${package})
if(NOT TESSERA_CORE_ONLY)
  install(TARGETS tessera EXPORT tesseraTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT tesseraTargets NAMESPACE tessera:: DESTINATION ${package})
endif()
install(DIRECTORY include/tessera TYPE INCLUDE)
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC)
install(SCRIPT cmake/RelinkManual.cmake)
install(CODE "tessera_relink_manual([[${CMAKE_INSTALL_DOCDIR}]] [[${CMAKE_INSTALL_INCLUDEDIR}]])")
if(TESSERA_BUILD_PROGRAMS)
  set_target_properties(tessera-cli tessera-bench PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  set_target_properties(tessera-cli PROPERTIES EXPORT_NAME cli)
  install(TARGETS tessera-cli EXPORT tesseraTargets)
  install(TARGETS tessera-bench OPTIONAL)  # scripts/quickstart does not build it.
endif()

cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST tessera_prefixes)
list(PREPEND tessera_prefixes ${TESSERA_PREFIXES} ${CMAKE_PREFIX_PATH})
list(REMOVE_DUPLICATES tessera_prefixes)
# The libraries stay in the cache when the environment that led to them is gone.
set(TESSERA_PREFIXES "${tessera_prefixes}" CACHE INTERNAL "Where dependencies were sought")
configure_package_config_file(cmake/tesseraConfig.cmake.in package/tesseraConfig.cmake INSTALL_DESTINATION ${package})
# A later release runs every program that an earlier one did.
write_basic_package_version_file(package/tesseraConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/tesseraConfig.cmake ${PROJECT_BINARY_DIR}/package/tesseraConfigVersion.cmake
  cmake/CoreLibraries.cmake cmake/FileLibraries.cmake DESTINATION ${package})

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Reference.cmake)

  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME tessera-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build|build-[^/]*|\\.git|\\.[a-z_]*cache)/")
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
