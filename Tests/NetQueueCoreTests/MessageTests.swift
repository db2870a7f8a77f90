import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import TestSupport
import Testing

@Suite struct RawURLTests {
    @Test(arguments: [
        ("HTTP://Shop.Example:80", "http://shop.example/"), ("https://a:8443?q#f", "https://a:8443/?q"),
        ("http://[::1]:81/a/../%2f+é", "http://[::1]:81/a/../%2f+é"), ("http://a:/x@y", "http://a/x@y"),
    ])
    func originIsNormalisedAndTargetIsKept(text: String, expected: String) throws {
        #expect(try RawURL(text).description == expected)
    }

    @Test(arguments: [
        "", "a/secret", "ftp://a/secret", "http:/a", "http:///secret", "http://me:secret@a/", "http://a:0/",
        "http://a:65536/", "http://a:99999999999999999999/", "http://a/secret b", "http://a/secret\r\n", "http://[::1/",
        "http://a\\b/", "http://[zz]/",
    ])
    func badURLIsRefusedWithoutItsSecrets(text: String) {
        #expect(#expect(throws: InputError.self) { try RawURL(text) }?.description.contains("secret") == false)
    }

    @Test(arguments: [
        ("x", "http://h/one/x"), ("../../../x", "http://h/x"), ("?z", "http://h/one/two?z"), (".", "http://h/one/"),
        ("#f", "http://h/one/two?q"), ("//other/x", "http://other/x"), ("/a b/é", "http://h/a%20b/%C3%A9"),
        ("https://h/a/./b/..?c/../d", "https://h/a/?c/../d"),
    ])
    func referenceResolves(reference: String, expected: String) throws {
        #expect(try RawURL("http://h/one/two?q").resolving(reference).description == expected)
    }

    @Test(arguments: [
        ("/api", true), ("/api/x?../", true), ("/apix", false), ("/", false), ("/api/../x", false),
        ("/api/%2E%2e/x", false), ("/api/..;/x", false), ("/api/..%5cx", false),
    ])
    func beingUnderABaseGoesByWholeSegments(target: String, expected: Bool) throws {
        #expect(try RawURL("http://h" + target).isUnder(RawURL("http://h/api/")) == expected)
    }
}

@Suite struct HeadersTests {
    @Test func repeatsKeepTheirOrderAndNamesIgnoreCase() {
        var headers: Headers = ["a": "1", "B": "2", "A": "3"]
        #expect(headers["A"] == "1, 3")
        headers["a"] = "4"
        #expect(headers.map { "\($0.name)\($0.value)" } == ["B2", "a4"])
    }

    @Test func hopByHopIncludesWhatConnectionNames() {
        var headers: Headers = ["Connection": "close , x-private", "X-Private": "1", "TE": "trailers", "Kept": "1"]
        headers.removeHopByHop()
        #expect(headers == ["Kept": "1"])
    }

    @Test(arguments: [[0xE9, 0xFF], [0xC3, 0xA9]] as [[UInt8]]) func anyBytesSurviveStorage(bytes: [UInt8]) throws {
        var writer = RecordWriter(version: 1)
        writer.write(Headers([Header("A", bytes: bytes)]))
        var reader = try RecordReader(writer.data, version: 1)
        #expect(try reader.headers().map(\.valueBytes) == [Data(bytes)])
    }

    @Test(arguments: [Header("A", "b\r\nc"), Header("A", "\n"), Header("A", "\0"), Header("A b", ""), Header("", "")])
    func headerThatIsNotOneLineIsRefused(header: Header) {
        #expect(throws: InputError.self) { try header.validate() }
    }
}

@Suite struct RawBodyTests {
    @Test func fileIsReplayedAndBounded() async throws {
        let folder = try TemporaryFolder()
        let bytes = SecureRandom.bytes(600_000)
        try Files.replace(folder["body"], with: bytes, synced: false)
        let file = try File(folder["body"])
        let body = RawBody(file: file, range: 5..<bytes.count)
        for _ in 0..<2 { #expect(try await body.collect(upTo: bytes.count - 5) == bytes.dropFirst(5)) }
        let error = await #expect(throws: RequestError.self) { try await body.collect(upTo: bytes.count - 6) }
        #expect(error?.kind == .tooLarge)
        await #expect(throws: InputError.self) { try await RawBody(file: file, range: 0..<600_001).collect(upTo: .max) }
    }
}
