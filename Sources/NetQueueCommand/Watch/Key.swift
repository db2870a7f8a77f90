/// A key that was pressed at a terminal.
enum Key: Equatable, Sendable {
    case character(Character)
    case up, down, pageUp, pageDown, home, end, enter, tab, escape

    /// The keys in what one read returned. A sequence that means nothing here is dropped whole, so that none of its
    /// letters acts as a key.
    static func keys(in bytes: [UInt8]) -> [Key] {
        var keys: [Key] = []
        var rest = bytes[...]
        while let byte = rest.popFirst() {
            switch byte {
            case 0x1B where rest.first == UInt8(ascii: "[") || rest.first == UInt8(ascii: "O"):
                // ECMA-48, section 5.4: parameters, and then one final byte.
                let parameters = rest.dropFirst().prefix { $0 < 0x40 }
                let sequence = rest.dropFirst().prefix(parameters.count + 1)
                rest = rest.dropFirst(1 + sequence.count)
                if let key = sequences[String(decoding: sequence, as: UTF8.self)] { keys.append(key) }
            case 0x1B: keys.append(.escape)
            case 10, 13: keys.append(.enter)
            case 9: keys.append(.tab)
            case 0x20..<0x7F: keys.append(.character(Character(Unicode.Scalar(byte))))
            default: break
            }
        }
        return keys
    }

    private static let sequences: [String: Key] = [
        "A": .up, "B": .down, "5~": .pageUp, "6~": .pageDown, "H": .home, "1~": .home, "F": .end, "4~": .end,
    ]
}
