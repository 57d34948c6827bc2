// A model's names are anybody's text, and a terminal obeys the control characters in them.

#ifndef BRAID_ENGINE_CORE_PRINTABLE_H_
#define BRAID_ENGINE_CORE_PRINTABLE_H_

#include <string>
#include <string_view>

namespace braid::engine {

// The text with each control character, and each that reorders a line, written as in JSON: \u001b.
std::string Printable(std::string_view text);

// The same, but line feeds stay.
std::string PrintableLines(std::string_view text);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_CORE_PRINTABLE_H_
