// An image as terminal text.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>

#include "lovely/detail/format/number.hpp"
#include "lovely/detail/format/terminal.hpp"
#include "lovely/detail/format/text.hpp"
#include "lovely/detail/image/canvas.hpp"
#include "lovely/detail/image/colors.hpp"
#include "lovely/detail/numeric/float_environment.hpp"
#include "lovely/types/image.hpp"

LOVELY_BEGIN_DETAIL

/// The nearest of xterm's 256 colours: a cube of six levels, or one of 24 greys.
inline int palette_index(Color color) {
  const int grey = std::clamp(((color[0] + color[1] + color[2]) / 3 - 3) / 10, 0, 23);
  int cube = 0;
  int cube_error = 0;
  int grey_error = 0;
  for (const int part : color) {
    const int step = part < 48 ? 0 : std::max((part - 35) / 40, 1);
    cube = 6 * cube + step;
    cube_error += std::abs(part - (step == 0 ? 0 : 55 + 40 * step));
    grey_error += std::abs(part - (8 + 10 * grey));
  }
  return grey_error < cube_error ? 232 + grey : 16 + cube;
}

class ImageWriter {
 public:
  ImageWriter(const Image& image, bool color, std::optional<TerminalSize> terminal)
      : image_(image), color_(color && !image.options.ascii) {
    const std::string_view depth = environment_variable("COLORTERM");
    true_color_ = image.true_color.value_or(depth == "truecolor" || depth == "24bit");
    // Rows are left for the legend, the note and the prompt.
    const int rows = image.max_rows.value_or(terminal && terminal->rows > 0 ? terminal->rows - 4
                                                                            : INT32_MAX / 2);
    const int columns = image.max_columns.value_or(terminal ? terminal->columns : 120);
    const auto factor = [](size_t size, int room) {
      return (size - 1) / static_cast<size_t>(std::max(room, 1)) + 1;
    };
    if (image.canvas.pixels.empty()) return;
    shrink_ =
        std::max(factor(image.canvas.width, columns), factor((image.canvas.height + 1) / 2, rows));
  }

  std::string text() const {
    const DefaultFloatEnvironment environment;
    const Canvas& canvas = image_.canvas;
    std::string text;
    for (size_t y = 0; y < canvas.height; y += 2 * shrink_) {
      if (y > 0) text += '\n';
      for (size_t x = 0; x < canvas.width; x += shrink_) text += cell(y, x);
      if (color_) text += "\x1b[0m";
    }
    std::string note = image_.note;
    if (shrink_ > 1) note += (note.empty() ? "" : "; ") + fmt::format("shrunk to 1/{}", shrink_);
    for (const std::string& line : {legend(), note}) text += line.empty() ? "" : '\n' + line;
    return text;
  }

 private:
  /// `layer` is 38 for the character, and 48 for what is behind it.
  std::string paint(int layer, Color color) const {
    if (!true_color_) return fmt::format("\x1b[{};5;{}m", layer, palette_index(color));
    return fmt::format("\x1b[{};2;{};{};{}m", layer, color[0], color[1], color[2]);
  }

  static char grey(const Pixel& pixel) {
    const Mark mark = mark_of(pixel);
    return mark == Mark::None ? " .:-=+*#%@"[pixel.level * 10 / 256]
                              : " iIN"[static_cast<size_t>(mark)];
  }

  /// A character is about twice as high as wide, so it shows two pixels.
  std::string cell(size_t y, size_t x) const {
    const Canvas& canvas = image_.canvas;
    if (!color_) return {grey(blend(canvas, y, x, 2 * shrink_, shrink_))};
    const std::string top = paint(38, blend(canvas, y, x, shrink_, shrink_).color);
    if (y + shrink_ >= canvas.height) return top + "▀";
    return top + paint(48, blend(canvas, y + shrink_, x, shrink_, shrink_).color) + "▀";
  }

  std::string swatch(const Pixel& pixel) const {
    return color_ ? paint(48, pixel.color) + " \x1b[0m" : std::string{grey(pixel)};
  }

  /// The colour map, and whichever special colours are in the picture.
  std::string legend() const {
    std::string text;
    const auto explain = [&](const Pixel& special, const char* meaning) {
      const auto is_special = [&](const Pixel& pixel) {
        return pixel.color == special.color && mark_of(pixel) == mark_of(special);
      };
      const auto& pixels = image_.canvas.pixels;
      if (std::any_of(pixels.begin(), pixels.end(), is_special))
        add_field(text, ' ' + swatch(special) + ' ' + meaning);
    };
    if (image_.range) {
      const NumberWriter number(image_.options);
      text = number(image_.range->first) + " [";
      for (int step = 0; step < 11; ++step) text += swatch(diverging_pixel(step, 0, 10));
      text += "] " + number(image_.range->second);
      if (color_) explain({kBelow}, "below");
      if (color_) explain({kAbove}, "above");
    }
    explain(marked_pixel(Mark::PosInf), "+Inf");
    explain(marked_pixel(Mark::NegInf), "-Inf");
    explain(marked_pixel(Mark::Nan), "NaN");
    return text.erase(0, text.find_first_not_of(' '));
  }

  const Image& image_;
  bool color_;
  bool true_color_;
  size_t shrink_ = 1;
};

LOVELY_END_DETAIL

namespace lovely {

LOVELY_API std::string to_string(const Image& image) {
  return detail::ImageWriter(image, image.options.color.value_or(false), std::nullopt).text();
}

LOVELY_API std::ostream& operator<<(std::ostream& stream, const Image& image) {
  const bool color = image.options.color.value_or(detail::wants_color(stream));
  return detail::write_text(
      stream, detail::ImageWriter(image, color, detail::terminal_size(stream)).text());
}

}  // namespace lovely
