#ifndef BRAID_VERSION_H_
#define BRAID_VERSION_H_

#include <string>
#include <string_view>
#include <vector>

namespace braid {

// Such as "0.1.0".
std::string_view Version();

// The kinds of device that this build can use where they are present, such as "cpu" and "cuda".
std::vector<std::string> BuiltInBackEnds();

}  // namespace braid

#endif  // BRAID_VERSION_H_
