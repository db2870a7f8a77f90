// How much room text takes on a terminal (Unicode Standard Annex 11).

extension Unicode.Scalar {
    fileprivate var columns: Int {
        switch value {
        case 0..<0x300: return 1
        case 0x1160...0x11FF: return 0
        case 0x1F1E6...0x1F1FF: return 1
        default: break
        }
        if [.nonspacingMark, .enclosingMark, .format].contains(properties.generalCategory) { return 0 }
        switch value {
        case 0x1100...0x115F, 0x2329, 0x232A, 0x2E80...0x303E, 0x3041...0xA4CF, 0xA960...0xA97F, 0xAC00...0xD7A3,
            0xF900...0xFAFF, 0xFE10...0xFE19, 0xFE30...0xFE6F, 0xFF01...0xFF60, 0xFFE0...0xFFE6, 0x16FE0...0x1B2FF,
            0x1F200...0x1F2FF, 0x20000...0x3FFFD:
            return 2
        default:
            return properties.isEmojiPresentation ? 2 : 1
        }
    }
}

extension Character {
    /// Scalars are added up as wcwidth(3) does. A terminal that joins emoji draws fewer columns, never more.
    fileprivate var columns: Int { unicodeScalars.reduce(0) { $0 + $1.columns } }
}

extension StringProtocol {
    var columns: Int { unicodeScalars.reduce(0) { $0 + $1.columns } }

    /// As many whole characters as fit.
    func prefix(columns limit: Int) -> SubSequence {
        var used = 0
        return prefix { character in
            used += character.columns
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
