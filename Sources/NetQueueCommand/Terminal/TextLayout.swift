internal import CLinux
import Glibc
import NetQueueCore

/// An immutable locale object for `wcwidth`, which would otherwise depend on the user's LANG.
private nonisolated(unsafe) let utf8Locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nil)

extension Unicode.Scalar {
    /// The number of terminal columns that the scalar takes.
    fileprivate var columns: Int {
        if isASCII { return 1 }
        let previous = uselocale(utf8Locale)
        defer { uselocale(previous) }
        let width = Int(wcwidth(wchar_t(value)))
        // It is -1 for a scalar that is newer than glibc's Unicode tables, as recent emoji and ideographs are.
        return width >= 0 ? width : properties.isEmojiPresentation || properties.isIdeographic ? 2 : 1
    }
}

extension StringProtocol {
    /// The sum of the scalars' widths. A terminal that joins a sequence of emoji draws fewer columns, never more.
    var columns: Int { unicodeScalars.reduce(0) { $0 + $1.columns } }

    /// The longest prefix of whole characters that fits.
    func prefix(columns limit: Int) -> SubSequence {
        var used = 0
        return prefix { character in
            used += String(character).columns
            return used <= limit
        }
    }
}

extension String {
    private static let asciiSubstitutes = [Unicode.Scalar: String](
        uniqueKeysWithValues: zip("…─·●○›█░↑↓▁▂▃▄▅▆▇".unicodeScalars, "~--*o>#.^v_.-:=+*".map(String.init)))

    /// The text in ASCII, for a locale that is not UTF-8. Its width is unchanged, so views need not know the locale.
    var inASCII: String {
        guard utf8.contains(where: { $0 >= 0x80 }) else { return self }
        return unicodeScalars.map { scalar in
            scalar.isASCII
                ? String(scalar) : Self.asciiSubstitutes[scalar] ?? String(repeating: "?", count: scalar.columns)
        }.joined()
    }

    /// The text wrapped at spaces. A word that is longer than a line is split.
    func wrapped(to limit: Int) -> [String] {
        let limit = Swift.max(limit, 2)
        var lines: [String] = []
        var current = ""
        for var word in printable.split(separator: " ") {
            if !current.isEmpty, current.columns + 1 + word.columns > limit {
                lines.append(current)
                current = ""
            }
            while word.columns > limit {
                let piece = word.prefix(Swift.max(1, word.prefix(columns: limit).count))
                lines.append(String(piece))
                word = word[piece.endIndex...]
            }
            current += (current.isEmpty ? "" : " ") + word
        }
        return current.isEmpty ? lines : lines + [current]
    }

    func lines(width: Int, _ style: TextStyle = .plain) -> [TextLine] { wrapped(to: width).map { TextLine($0, style) } }

    /// A shell command wrapped with backslashes. It is broken only before a long option, and never within quotes.
    func foldedAsCommand(to limit: Int) -> [String] {
        if columns <= limit { return [self] }
        var pieces = [""]
        var isQuoted = false
        var isEscaped = false
        for index in indices {
            let character = self[index]
            if !isQuoted, !isEscaped, self[index...].hasPrefix(" --") { pieces.append("") }
            if character == "'", !isEscaped { isQuoted.toggle() }
            isEscaped = character == "\\" && !isQuoted && !isEscaped
            pieces[pieces.count - 1].append(character)
        }
        return pieces.dropFirst().reduce(into: [pieces[0]]) { lines, piece in
            let fits = lines[lines.count - 1].columns + piece.columns + 2 <= limit
            lines[lines.count - 1] += fits ? piece : " \\"
            if !fits { lines.append(" " + piece) }
        }
    }
}
