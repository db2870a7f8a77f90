import NetQueueSystem

/// A job's id: a short opaque string that is never reused, not even by another store.
public struct JobID: Hashable, Sendable, LosslessStringConvertible, Codable {
    private static let alphabet = Array("0123456789abcdefghjkmnpqrstvwxyz".utf8)
    private static let nonceDigits = 9

    /// The job's place in the order of acceptance, by which a store finds it without an index.
    package let sequence: Int
    /// The random part. It keeps ids unique if a store loses its latest jobs and uses their sequence numbers again.
    package let nonce: Int

    package init(sequence: Int, nonce: Int) {
        self.sequence = sequence
        self.nonce = nonce
    }

    init(sequence: Int) {
        self.init(sequence: sequence, nonce: Int(SecureRandom().next() >> (64 - 5 * Self.nonceDigits)))
    }

    /// Reads an id, or returns nil if the text cannot be one.
    public init?(_ text: String) {
        let digits = text.utf8.compactMap { Self.alphabet.firstIndex(of: $0) }
        guard digits.count == text.utf8.count, (1...12).contains(digits.count - Self.nonceDigits),
            digits[Self.nonceDigits] != 0
        else { return nil }
        nonce = digits.prefix(Self.nonceDigits).reduce(0) { $0 << 5 | $1 }
        sequence = digits.dropFirst(Self.nonceDigits).reduce(0) { $0 << 5 | $1 }
    }

    /// The id as text.
    public var description: String {
        let count = Self.nonceDigits + (Int.bitWidth - sequence.leadingZeroBitCount + 4) / 5
        return String(unsafeUninitializedCapacity: count) { text in
            for index in 0..<count {
                let bits =
                    index < Self.nonceDigits
                    ? nonce >> (5 * (Self.nonceDigits - 1 - index)) : sequence >> (5 * (count - 1 - index))
                text[index] = Self.alphabet[bits & 31]
            }
            return count
        }
    }

    /// Decodes an id from a string.
    public init(from decoder: any Decoder) throws {
        let container = try decoder.singleValueContainer()
        guard let id = JobID(try container.decode(String.self)) else {
            throw DecodingError.dataCorruptedError(in: container, debugDescription: "not a job id")
        }
        self = id
    }

    /// Encodes the id as a string.
    public func encode(to encoder: any Encoder) throws { try description.encode(to: encoder) }
}
