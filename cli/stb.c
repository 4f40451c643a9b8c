/* Compiles stb_image. It takes the commands' memory, so that a decoder may be left by a jump. */
#include <string.h>

#include "common.h"

#define STBI_MALLOC(size) allocate(size, 1)
#define STBI_REALLOC_SIZED(old, old_size, size) memcpy(allocate(size, 1), old, old_size)
#define STBI_FREE(memory) (void)(memory)
#define STBI_ASSERT(condition)
#define STB_IMAGE_IMPLEMENTATION
#include "stb.h"
