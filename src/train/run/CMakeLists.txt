target_sources(tessera PRIVATE
  delayed_ranges.cpp
  newest_model.cpp
  replacement.cpp
  run_folder.cpp
  save_policy.cpp)
