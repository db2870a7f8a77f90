// Parses and formats the durations and sizes in options, configuration and status output.

extension Duration {
    private static let units: [(name: String, milliseconds: Int)] = [
        ("d", 86_400_000), ("h", 3_600_000), ("m", 60000), ("s", 1000), ("ms", 1),
    ]

    /// The longest duration accepted, a century, which keeps every sum of times far from overflow.
    package static let longest = Duration.seconds(36500 * 86400)

    /// Reads "250ms", "1.5 h" or "1h30m", in any case. Only zero may go without a unit.
    package init(parsing text: String, limit: Duration = .longest) throws(InputError) {
        guard let total = sum(of: text, units: Self.units) else {
            throw InputError("\(text.quoted) is not a duration; write a number and ms, s, m, h or d, as in 30s")
        }
        guard total <= Double(limit.milliseconds) else {
            throw InputError("\(text.quoted) is longer than the limit of \(limit.exactText)")
        }
        self = .milliseconds(Int(total.rounded()))
    }

    /// The duration in a form that ``init(parsing:limit:)`` reads back exactly, such as "90s".
    package var exactText: String {
        let total = Swift.max(0, milliseconds)
        guard total > 0, let unit = Self.units.first(where: { total % $0.milliseconds == 0 }) else { return "0s" }
        return "\(total / unit.milliseconds)\(unit.name)"
    }

    /// The duration in at most two units, such as "3d 4h" or "12s".
    package var roughText: String {
        let total = Swift.max(0, milliseconds)
        guard let index = Self.units.firstIndex(where: { total >= $0.milliseconds }) else { return "0s" }
        let unit = Self.units[index]
        let whole = "\(total / unit.milliseconds)\(unit.name)"
        guard unit.milliseconds > 1000 else { return whole }
        let smaller = Self.units[index + 1]
        let rest = total % unit.milliseconds / smaller.milliseconds
        return rest == 0 ? whole : "\(whole) \(rest)\(smaller.name)"
    }
}

extension Int {
    private static let sizeUnits = [
        ("b", 1), ("kb", 1000), ("mb", 1_000_000), ("gb", 1_000_000_000), ("tb", 1_000_000_000_000),
        ("kib", 1 << 10), ("mib", 1 << 20), ("gib", 1 << 30), ("tib", 1 << 40),
    ]

    /// Reads a number of bytes such as "10GiB" or "1.5 mb".
    package init(parsingSize text: String) throws(InputError) {
        guard let total = sum(of: text, units: Self.sizeUnits), total < 0x1p60 else {
            throw InputError("\(text.quoted) is not a size; write a number and B, KB, MB, GB, KiB, MiB or GiB")
        }
        self.init(total.rounded())
    }

    /// This many bytes, as "512 B" or "1.5 GiB".
    package var asByteSize: String {
        let units = [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)]
        guard let (name, size) = units.first(where: { self >= $0.1 }) else { return "\(self) B" }
        let tenths = Int((Double(self) * 10 / Double(size)).rounded())
        return tenths % 10 == 0 || tenths >= 1000
            ? "\((tenths + 5) / 10) \(name)" : "\(tenths / 10).\(tenths % 10) \(name)"
    }

    /// This many of something, as "1 job" or "3 jobs".
    package func counting(_ noun: String) -> String { "\(self) \(noun)\(self == 1 ? "" : "s")" }
}

/// Parses number and unit pairs such as "1h30m", and returns their total in the base unit, or nil if malformed.
private func sum(of text: String, units: [(String, Int)]) -> Double? {
    var rest = text.utf8.trimmed.map(\.asciiLowercased)[...]
    if rest.elementsEqual("0".utf8) { return 0 }
    var total: Double?
    while !rest.isEmpty {
        let digits = rest.prefix { $0.isDigit || $0 == UInt8(ascii: ".") }
        rest = rest.dropFirst(digits.count).drop(while: \.isWhitespace)
        let name = rest.prefix { $0.isAlphanumeric && !$0.isDigit }
        rest = rest.dropFirst(name.count).drop(while: \.isWhitespace)
        guard let number = Double(String(decoding: digits, as: UTF8.self)),
            let unit = units.first(where: { $0.0.utf8.elementsEqual(name) })
        else { return nil }
        total = (total ?? 0) + number * Double(unit.1)
    }
    return total
}
