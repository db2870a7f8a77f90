import FoundationEssentials
import NetQueue
import NetQueueTesting
import Testing

/// `text`, as Python's gzip and zlib modules compress it.
enum Compressed {
    static let text = String(repeating: "tea and milk, ", count: 3)
    static let gzip = bytes("H4sIAAAAAAACAytJTVRIzEtRyM3MydZRKMHDAwA7EK53KgAAAA==")
    static let zlib = bytes("eJwrSU1USMxLUcjNzMnWUSjBwwMAMqgN8w==")
    static let bare = Data(zlib.dropFirst(2).dropLast(4))
    /// 80 MiB of zeros, gzipped twice.
    static let bomb = bytes(
        """
        H4sIAAAAAAACA+3crU6CcRTA4ZevjREUA4kA2SugMD8C2SDZeQFEMmxOC4WbIJvcrDbvQG1cACM4J4X5yvteBOF/niedfOLZ2a+3aGaF
        am3zVqkchvny73nbbGUAAABA4uZfD7XiGJD184/RzRgAAABI3f3pSb08CuzvulfWAQAAAMl7HA7a5YfA92xStw4AAABIXud3fVneAt7z
        l7Nb+wAAAIDkfQoGAAAAQCiCAQAAABCLYAAAAADEIhgAAAAAwQgGAAAAQCyCAQAAABCLYAAAAADEIhgAAAAAwQgGAAAAQCyCAQAAABCL
        YAAAAADEIhgAAAAAwQgGAAAAQCyCAQAAABDLajjoF48B7Z98enHdyAAAADiu19buaXF+GBr/3MieGZU+AQA=
        """)

    private static func bytes(_ text: String) -> Data {
        Data(base64Encoded: text, options: .ignoreUnknownCharacters) ?? Data()
    }
}

@Suite struct DecompressionTests {
    func fetch(_ coding: String, _ chunks: [Data]) async throws -> Response<Data> {
        try await FakeTransport { request in
            #expect(request.headers[.acceptEncoding] == "gzip, deflate")
            return RawResponse(
                status: 200, headers: [.contentEncoding: coding], body: RawBody(stream: ChunkStream(chunks)))
        }.client().response(for: Request<Data>("x"))
    }

    @Test(arguments: [
        ("gzip", Compressed.gzip, 1), ("X-GZIP", Compressed.gzip + Compressed.gzip, 2), ("gzip", Data(), 0),
        ("gzip, identity", Compressed.gzip + [0, 0, 0], 1), ("deflate", Compressed.zlib, 1),
        ("deflate", Compressed.bare, 1),
    ])
    func aBodyIsDecodedWholeOrByteByByte(coding: String, body: Data, copies: Int) async throws {
        for chunks in [[body], body.map { Data([$0]) }] {
            let response = try await fetch(coding, chunks)
            #expect(response.value == Data(String(repeating: Compressed.text, count: copies).utf8))
            #expect(response.headers[.contentEncoding] == nil)
        }
    }

    @Test func damageIsNeverTakenForAWholeBody() async throws {
        for length in 1..<Compressed.gzip.count {
            let error = try await failure { try await fetch("gzip", [Compressed.gzip.prefix(length)]) }
            #expect(error.kind == .connectionLost)
        }
        var flipped = Compressed.gzip
        flipped[flipped.count - 6] ^= 1
        #expect(try await failure { try await fetch("gzip", [flipped]) }.kind == .decoding)
    }

    @Test func theLimitAppliesAfterDecompression() async throws {
        let error = try await failure { try await fetch("gzip, gzip", [Compressed.bomb]) }
        #expect(error.kind == .tooLarge && error.message.contains("64 MiB"))
    }

    @Test func anUnknownCodingIsLeftAlone() async throws {
        let response = try await fetch("br", [Data([1, 2])])
        #expect(response.value == Data([1, 2]) && response.headers[.contentEncoding] == "br")
    }
}
