// Stands in front of absl/base/config.h. When they see a sanitizer, abseil's and protobuf's headers
// add fields to their containers and poison spare capacity. The prebuilt libraries do neither, so
// the two halves would disagree. Our own code stays fully instrumented.
#pragma once

#include_next "absl/base/config.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
