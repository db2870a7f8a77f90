import FoundationEssentials
import NetQueueCore

/// Decodes base64 that comes in pieces: in either alphabet, wrapped or not, with or without padding (RFC 4648).
struct Base64Decoder {
    private var leftOver = Data()

    static func decode(_ text: String) throws(InputError) -> Data {
        var decoder = Self()
        return try decoder.decode(Data(text.utf8), isLast: true)
    }

    mutating func decode(_ piece: Data, isLast: Bool) throws(InputError) -> Data {
        let text = leftOver + piece
        if let bytes = decodeStrictly(text, isLast: isLast) { return bytes }
        let repaired = text.compactMap { byte -> UInt8? in
            if byte.isWhitespace { return nil }
            return byte == UInt8(ascii: "-") ? UInt8(ascii: "+") : byte == UInt8(ascii: "_") ? UInt8(ascii: "/") : byte
        }
        let padding = Data(repeating: UInt8(ascii: "="), count: isLast ? -repaired.count & 3 : 0)
        guard padding.count < 3, let bytes = decodeStrictly(Data(repaired) + padding, isLast: isLast) else {
            throw InputError("it is not valid base64")
        }
        return bytes
    }

    private mutating func decodeStrictly(_ text: Data, isLast: Bool) -> Data? {
        let spare = text.count % 4
        guard spare == 0 || !isLast, let bytes = Data(base64Encoded: Data(text.dropLast(spare))) else { return nil }
        leftOver = Data(text.suffix(spare))
        return bytes
    }
}
