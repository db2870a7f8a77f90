import FoundationEssentials
import NetQueueCore
import Testing

@Suite struct QuantityTests {
    @Test(arguments: [("250ms", 250), ("1.5 H", 5_400_000), ("1h30m", 5_400_000), (" 0 ", 0), ("7d", 604_800_000)])
    func durationIsReadAndWrittenBack(text: String, milliseconds: Int) throws {
        let duration = try Duration(parsing: text)
        #expect(duration == .milliseconds(milliseconds))
        #expect(try Duration(parsing: duration.exactText) == duration)
    }

    @Test(arguments: [("10GiB", 10 << 30), ("1.5 mb", 1_500_000), ("3B", 3)])
    func sizeIsRead(text: String, bytes: Int) throws { #expect(try Int(parsingSize: text) == bytes) }

    @Test(arguments: ["", "5", "-1s", "s", "1e9s", "1..2s", "nan", "999999999999999999999999d", "99999999999TiB"])
    func nonsenseIsRefused(text: String) {
        #expect(throws: InputError.self) { try Duration(parsing: text) }
        #expect(throws: InputError.self) { try Int(parsingSize: text) }
    }

    @Test func figuresAreRoundedForPeople() {
        #expect([1023, 1536, 200 << 20].map(\.asByteSize) == ["1023 B", "1.5 KiB", "200 MiB"])
        #expect([0, 59, 61, 273_601].map { Duration.seconds($0).roughText } == ["0s", "59s", "1m 1s", "3d 4h"])
    }
}

@Suite struct SafeTextTests {
    @Test func controlCharactersAreWrittenOut() {
        #expect("a\u{1B}[2J\r\n\u{202E}é".printable == #"a\x1b[2J\x0d\x0a\u{202e}é"#)
    }

    @Test(arguments: [("a/b", "a/b"), ("", "''"), ("$(x) 'y'", #"'$(x) '\''y'\'''"#), ("a\n'", #"$'a\012\047'"#)])
    func shellSeesOneWord(text: String, word: String) { #expect(text.shellWord == word) }

    @Test func misspellingFindsItsWord() {
        #expect("Max_atempts".nearest(in: ["rate", "max_attempts"]) == "max_attempts")
    }

    @Test func unknownHeadersAndQueryValuesAreMasked() {
        #expect([Header("X-Odd", "a"), Header("accept", "b")].map(\.masked.value) == ["***", "b"])
        #expect("/a?b=c=d&token&".maskingQuery == "/a?b=***&***&")
    }

    @Test func percentCodingLosesNothing() {
        #expect(Array(0...UInt8.max).percentEncoded().utf8.percentDecoded == Array(0...UInt8.max))
        #expect("%4%zz%".utf8.percentDecoded == Array("%4%zz%".utf8))
    }
}

@Suite struct TextDecoderTests {
    private static let text = "é😀\r\n"
    private static let units = Array(("\u{FEFF}" + text).utf16)
    private static let files = [
        Data(text.utf8), Data(("\u{FEFF}" + text).utf8), units.withUnsafeBytes { Data($0) },
        units.map(\.byteSwapped).withUnsafeBytes { Data($0) },
    ]

    @Test(arguments: files) func everyEncodingReadsAlikeInPiecesOfOneByte(file: Data) throws {
        var decoder = TextDecoder()
        let pieces = try file.map { try decoder.decode(Data([$0]), isLast: false) }
        #expect(try Data(pieces.joined()) + decoder.decode(Data(), isLast: true) == Data(Self.text.utf8))
        #expect(try TextDecoder.text(of: file) == Self.text)
    }

    @Test func badBytesAreRefusedByLine() {
        let error = #expect(throws: InputError.self) { try TextDecoder.text(of: Data([65, 10, 0xE9])) }
        #expect(error?.description.hasPrefix("line 2 ") == true)
        #expect(throws: InputError.self) { try TextDecoder.text(of: Data([0xFF, 0xFE, 65])) }
    }
}
