"""C++ and CUDA source: files, patches, macros, includes, declarations and integer types."""
