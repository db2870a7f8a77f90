import FoundationEssentials

/// A format other than JSON for `Codable` values.
public protocol Codec: Sendable {
    /// The type that is sent as `Content-Type` and asked for with `Accept`.
    var mediaType: MediaType { get }
    /// Turns a value into a body.
    func encode(_ value: some Encodable) throws -> Data
    /// Turns a body into a value.
    func decode<Value: Decodable>(_ type: Value.Type, from data: Data) throws -> Value
}

/// How `Codable` values are written and read. The default is JSON with sorted keys and ISO 8601 dates.
public struct Coding: RequestPart {
    static let standard = Coding()

    let json: JSONCodec
    let codec: any Codec

    /// JSON whose keys are `snake_case` where Swift's are `camelCase`.
    public static let snakeCase = Coding(
        encoder: { $0.keyEncodingStrategy = .convertToSnakeCase },
        decoder: { $0.keyDecodingStrategy = .convertFromSnakeCase })

    /// JSON, with changes to the default coders.
    public init(encoder: (JSONEncoder) -> Void = { _ in }, decoder: (JSONDecoder) -> Void = { _ in }) {
        json = JSONCodec(configuring: encoder, and: decoder)
        codec = json
    }

    /// Another format, for ``Body/encoded(_:)`` and for results. What says "json" in its name stays JSON.
    public init(_ codec: some Codec) {
        json = Self.standard.json
        self.codec = codec
    }

    /// The coding as a part.
    public var parts: Parts { Parts.change { $0.coding = self } }
}

struct JSONCodec: Codec {
    private let encoder = JSONEncoder()
    private let decoder = JSONDecoder()

    init(configuring configureEncoder: (JSONEncoder) -> Void, and configureDecoder: (JSONDecoder) -> Void) {
        encoder.outputFormatting = .withoutEscapingSlashes
        encoder.dateEncodingStrategy = .iso8601
        decoder.dateDecodingStrategy = .iso8601
        configureEncoder(encoder)
        configureDecoder(decoder)
        // Keys are always sorted, so that a repeat with the same idempotency key has the same bytes in every run.
        encoder.outputFormatting.insert(.sortedKeys)
    }

    var mediaType: MediaType { .json }

    func encode(_ value: some Encodable) throws -> Data { try (value as? JSON)?.encoded() ?? encoder.encode(value) }

    func decode<Value: Decodable>(_ type: Value.Type, from data: Data) throws -> Value {
        // A 204 gives nil where the result is optional.
        if data.isEmpty, let none = (type as? any ExpressibleByNilLiteral.Type)?.init(nilLiteral: ()) as? Value {
            return none
        }
        if type == JSON.self, let value = try JSON(parsing: data) as? Value { return value }
        // JSONDecoder accepts some malformed text, has a different depth limit and reports no byte offsets.
        try JSON.validate(data)
        return try decoder.decode(type, from: data)
    }
}
