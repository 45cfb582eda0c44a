// In compile-once mode, this one header must be enough to print a summary with fmt.
#include <lovely/format/output.hpp>

int main() { return fmt::format("{:>17}", lovely::Summary()) == " tensor undefined" ? 0 : 1; }
