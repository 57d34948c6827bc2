# Defines Braid::braid, wherever the package has been unpacked.

if(NOT TARGET Braid::braid)
  get_filename_component(_braid_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(Braid::braid SHARED IMPORTED)
  set_target_properties(Braid::braid PROPERTIES
    IMPORTED_LOCATION "${_braid_root}/lib/libbraid.so"
    IMPORTED_SONAME libbraid.so
    INTERFACE_INCLUDE_DIRECTORIES "${_braid_root}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    # Braid needs a newer one than the compiler may have. It serves the program too.
    INTERFACE_LINK_LIBRARIES "${_braid_root}/lib/libstdc++.so.6")
  unset(_braid_root)
endif()
