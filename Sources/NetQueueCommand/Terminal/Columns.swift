import CWidth
import Glibc

/// `wcwidth` reads the calling thread's locale. With a locale object of our own, widths do not depend on the user's LANG.
/// It is never changed or freed, so any thread may use it.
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

    /// As many whole characters as fit.
    func prefix(columns limit: Int) -> SubSequence {
        var used = 0
        return prefix { character in
            used += String(character).columns
            return used <= limit
        }
    }
}

extension String {
    private static let standIns = [Unicode.Scalar: String](
        uniqueKeysWithValues: zip("…─·●○›█░↑↓▁▂▃▄▅▆▇".unicodeScalars, "~--*o>#.^v_.-:=+*".map(String.init)))

    /// The text in ASCII, taking exactly the same columns, so that no view needs to know the locale.
    var inASCII: String {
        guard utf8.contains(where: { $0 >= 0x80 }) else { return self }
        return unicodeScalars.map { scalar in
            scalar.isASCII ? String(scalar) : Self.standIns[scalar] ?? String(repeating: "?", count: scalar.columns)
        }.joined()
    }
}
