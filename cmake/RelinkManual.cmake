# Runs during an installation. The manual's links are written for the checkout, and this mends those that leave the manual.

# Both folders are as GNUInstallDirs gives them.
function(tessera_relink_manual manual headers)
  foreach(folder manual headers)
    cmake_path(ABSOLUTE_PATH ${folder} BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
    get_filename_component(${folder} "$ENV{DESTDIR}${${folder}}" ABSOLUTE)
  endforeach()
  set(up "(\\.\\./)*")
  set(not_installed "(benchmarks|cmake|scripts|src|tests)/")

  file(GLOB_RECURSE pages "${manual}/*.md")
  foreach(page IN LISTS pages)
    cmake_path(GET page PARENT_PATH folder)
    file(RELATIVE_PATH to_headers "${folder}" "${headers}")
    file(READ "${page}" text)
    string(REGEX REPLACE "\\]\\(${up}include/" "](${to_headers}/" text "${text}")
    # A link to a file that is not installed becomes its path, which the link's text may be already.
    string(REGEX REPLACE "\\[`?${not_installed}[^]]*\\]\\(${up}(${not_installed}[^)#]*)[^)]*\\)"
      "`\\3` in the source tree" text "${text}")
    string(REGEX REPLACE "\\[([^]]*)\\]\\(${up}(${not_installed}[^)#]*)[^)]*\\)"
      "\\1 (`\\3` in the source tree)" text "${text}")
    file(WRITE "${page}" "${text}")
  endforeach()
endfunction()
