// lovely's version, for the preprocessor. Every public header includes this one.
#pragma once

#define LOVELY_VERSION_MAJOR 0
#define LOVELY_VERSION_MINOR 3
#define LOVELY_VERSION_PATCH 0

/// One number to compare, such as 10203 for 1.2.3.
#define LOVELY_VERSION \
  (LOVELY_VERSION_MAJOR * 10000 + LOVELY_VERSION_MINOR * 100 + LOVELY_VERSION_PATCH)
