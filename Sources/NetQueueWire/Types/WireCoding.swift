import FoundationEssentials
import NetQueueCore

/// The JSON of the socket API: snake_case keys in a fixed order, and times as RFC 3339 in UTC.
package enum WireCoding {
    package static func encode(_ value: some Encodable) throws -> Data {
        let encoder = JSONEncoder()
        encoder.keyEncodingStrategy = .convertToSnakeCase
        encoder.outputFormatting = [.sortedKeys, .withoutEscapingSlashes]
        encoder.dateEncodingStrategy = .custom { try RFC3339.format($0).encode(to: $1) }
        return try encoder.encode(value)
    }

    package static func decode<Value: Decodable>(_ type: Value.Type, from data: Data) throws -> Value {
        let decoder = JSONDecoder()
        decoder.keyDecodingStrategy = .convertFromSnakeCase
        decoder.dateDecodingStrategy = .custom { try RFC3339.parse(String(from: $0)) }
        return try decoder.decode(type, from: data)
    }
}

/// An optional that is written as `null`, where `Codable` would leave its key out.
@propertyWrapper
package struct Nullable<Value: Codable & Sendable>: Codable, Sendable {
    package var wrappedValue: Value?

    package init(wrappedValue: Value?) { self.wrappedValue = wrappedValue }
    package init(from decoder: any Decoder) throws { wrappedValue = try Value?(from: decoder) }
    package func encode(to encoder: any Encoder) throws { try wrappedValue.encode(to: encoder) }
}

extension KeyedDecodingContainer {
    /// Lets a nullable key be missing as well.
    package func decode<Value>(_ type: Nullable<Value>.Type, forKey key: Key) throws -> Nullable<Value> {
        Nullable(wrappedValue: try decodeIfPresent(Value.self, forKey: key))
    }
}

/// An enum's raw value that decodes even if it is unknown, so that today's apps can read a later daemon's replies.
package struct OpenEnum<Known: RawRepresentable<String>>: Codable, Hashable, Sendable {
    package let rawValue: String

    package init(_ known: Known) { rawValue = known.rawValue }
    package init(from decoder: any Decoder) throws { rawValue = try String(from: decoder) }
    package func encode(to encoder: any Encoder) throws { try rawValue.encode(to: encoder) }

    /// Nil for a value that this release does not know.
    package var known: Known? { Known(rawValue: rawValue) }
}
