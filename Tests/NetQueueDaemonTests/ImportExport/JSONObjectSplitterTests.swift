import FoundationEssentials
import NetQueueCore
import Testing

@testable import NetQueueDaemon

@Suite struct JSONObjectSplitterTests {
    @Test(arguments: 1...14) func aBodyIsTheSameWhereverItIsCut(pieceSize: Int) throws {
        let line = #"{"json_like":{"body":"stays here"}, "Body" : "é😀\ud83d\ude00\\u\"}\\\u00e9\\ud83d\n", "url":"u"}"#
        var splitter = JSONObjectSplitter(bodyPieceSize: pieceSize)
        var body = Data()
        var rest = JSON.null
        for byte in line.utf8 {
            try splitter.feed(Data([byte])) { piece, _ in
                switch piece {
                case .body(let text, _): body += text
                case .object(let object): rest = try JSON(parsing: object)
                }
            }
        }
        try splitter.finish()
        #expect(!body.isEmpty)
        rest["Body"] = .string(String(decoding: body, as: UTF8.self) + (rest["Body"].string ?? ""))
        #expect(try rest == JSON(parsing: line))
    }

    @Test(arguments: ["\n", "\r\n", "\r"]) func linesAreCountedWhateverEndsThem(ending: String) throws {
        var splitter = JSONObjectSplitter()
        var lines: [Int] = []
        try splitter.feed(Data(["[", "{", "},", "", "{}]"].joined(separator: ending).utf8)) { lines.append($1) }
        #expect(lines == [2, 5])
    }

    @Test(arguments: ["+/+/YWJjZA==", "-_-_YWJjZA", "+/+/Y\r\nWJj\r\nZA==\n", "+/+/\r\n\r\nYWJjZA=="], 0...10)
    func base64IsTheSameWhereverItIsCut(text: String, cut: Int) throws {
        var decoder = StreamingBase64Decoder()
        let head = try decoder.decode(Data(text.utf8.prefix(cut)), isLast: false)
        let tail = try decoder.decode(Data(text.utf8.dropFirst(cut)), isLast: true)
        #expect(head + tail == Data([0xFB, 0xFF, 0xBF]) + "abcd".utf8)
    }
}
