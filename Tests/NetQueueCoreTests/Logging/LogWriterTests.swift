import FoundationEssentials
import Glibc
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueCore

@Suite struct LogWriterTests {
    private func log(_ message: String, style: LogWriter.Style) throws -> String {
        let folder = try TemporaryFolder()
        let file = try File(folder["log"], flags: O_RDWR | O_CREAT)
        let writer = LogWriter(descriptor: file.descriptor, style: style)
        writer.add(message, at: .warning)
        writer.flush(within: .seconds(60))
        return String(decoding: try file.read(at: 0, count: 1000), as: UTF8.self)
    }

    @Test func outsideTextCannotForgeALine() throws {
        #expect(try log("a\n<3>b\u{1B}[2J", style: .journal) == "<4>a\\x0a<3>b\\x1b[2J\n")
    }

    @Test func outsideTheJournalALineHasItsTimeAndLevel() throws {
        let (time, rest) = try #require(log("hello", style: .dated).cut(at: " "))
        #expect(throws: Never.self) { try RFC3339.parse(time) }
        #expect(rest == "warning: hello\n")
    }

    @Test func aStalledReaderCostsLinesAndNeverBlocks() async throws {
        var ends: [Int32] = [-1, -1]
        try systemCall("make a pipe") { pipe(&ends) }
        let writer = LogWriter(descriptor: ends[1], style: .journal)
        for _ in 0..<4000 { writer.add(String(repeating: "x", count: 1000), at: .info) }

        _ = fcntl(ends[0], F_SETFL, O_NONBLOCK)
        var (kept, dropped) = (0, 0)
        var (buffer, unfinished) = ([UInt8](repeating: 0, count: 1 << 16), [UInt8]())
        try await eventually("every line to be written or counted") {
            let count = read(ends[0], &buffer, buffer.count)
            var lines = (unfinished + buffer.prefix(max(0, count))).split(
                separator: 10, omittingEmptySubsequences: false)
            unfinished = Array(lines.removeLast())
            for line in lines {
                let words = line.prefix(30).split(separator: 32)
                if words.count > 1 { dropped += Int(digits: words[1]) ?? 0 } else { kept += 1 }
            }
            return kept + dropped == 4000
        }
        #expect(dropped > 1000)
        writer.flush(within: .seconds(60))
        for end in ends { close(end) }
    }
}
