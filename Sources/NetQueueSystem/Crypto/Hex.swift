extension Sequence<UInt8> {
    /// The bytes as lower-case hexadecimal digits.
    package var hex: String {
        var digits: [UInt8] = []
        digits.reserveCapacity(underestimatedCount * 2)
        for byte in self {
            for nibble in [byte >> 4, byte & 15] { digits.append(nibble + (nibble < 10 ? 48 : 87)) }
        }
        return String(decoding: digits, as: UTF8.self)
    }
}
