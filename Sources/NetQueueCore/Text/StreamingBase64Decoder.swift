import FoundationEssentials

/// Feeds base64 that arrives in pieces to `Data(base64Encoded:)`, which takes only whole, padded groups of four in the
/// standard alphabet. The text may also use line breaks or the URL-safe alphabet, or omit the padding (RFC 4648).
package struct StreamingBase64Decoder {
    /// The start of a group of four that the next piece completes.
    private var leftOver = Data()

    package init() {}

    package static func decode(_ text: String) throws(InputError) -> Data {
        var decoder = Self()
        return try decoder.decode(Data(text.utf8), isLast: true)
    }

    package mutating func decode(_ piece: Data, isLast: Bool) throws(InputError) -> Data {
        let text = leftOver + piece
        // Normalising takes longer than decoding, so it is done only for text that does not decode as it is.
        if let bytes = decodeWholeGroups(text, isLast: isLast) { return bytes }
        let normalised = text.compactMap { byte -> UInt8? in
            if byte.isWhitespace { return nil }
            return byte == UInt8(ascii: "-") ? UInt8(ascii: "+") : byte == UInt8(ascii: "_") ? UInt8(ascii: "/") : byte
        }
        let padding = Data(repeating: UInt8(ascii: "="), count: isLast ? -normalised.count & 3 : 0)
        guard padding.count < 3, let bytes = decodeWholeGroups(Data(normalised) + padding, isLast: isLast) else {
            throw InputError("it is not valid base64")
        }
        return bytes
    }

    private mutating func decodeWholeGroups(_ text: Data, isLast: Bool) -> Data? {
        let spare = text.count % 4
        guard spare == 0 || !isLast, let bytes = Data(base64Encoded: Data(text.dropLast(spare))) else { return nil }
        leftOver = Data(text.suffix(spare))
        return bytes
    }
}
