import FoundationEssentials
import Testing

@testable import NetQueueCommand

@Suite struct TerminalTests {
    @Test(arguments: [
        ("till", 4), ("東京", 4), ("e\u{301}", 1), ("🍵", 2), ("한", 2), ("\u{1B}", 4), ("🇬🇧", 2), ("👩\u{200D}👧", 4),
        ("\u{1FA77}", 2), ("\u{31350}", 2),
    ])
    func measuresColumns(text: String, columns: Int) { #expect(TextLine(text).width == columns) }

    @Test func neverCutsAWideCharacterInHalf() {
        #expect(TextLine("東京都庁").truncated(to: 6).text == "東京…")
        #expect("東京都庁 x".wrapped(to: 5) == ["東京", "都庁", "x"])
    }

    @Test func asciiTakesTheSameColumns() {
        #expect(TextLine("é東…").rendered(for: OutputCapabilities(isUnicode: false)) == "???~")
    }

    @Test(arguments: [
        (true, ["LANG": "en_GB.UTF-8"], true, true),
        (false, ["LANG": "C.utf8"], false, true),
        (true, ["NO_COLOR": "1", "LANG": "en_GB.UTF-8", "LC_ALL": "C"], false, false),
        (true, ["NO_COLOR": "", "LC_ALL": "", "LC_CTYPE": "UTF-8"], true, true),
        (true, ["TERM": "dumb"], false, false),
    ])
    func followsTheEnvironment(isTerminal: Bool, environment: [String: String], colour: Bool, unicode: Bool) {
        let capabilities = OutputCapabilities(isTerminal: isTerminal, environment: environment)
        #expect(capabilities.hasColour == colour && capabilities.isUnicode == unicode)
    }

    @Test func aTableCutsAndThenDropsColumns() {
        let table = TextTable(
            columns: [
                .init(title: "NAME", shrinksTo: 5), .init(title: "EMPTY"),
                .init(title: "N", isNumeric: true, dropOrder: 1),
            ],
            rows: [["東京都庁", "", "7"], ["x", "", "100"]])
        #expect(table.lines(width: nil).map(\.text) == ["NAME        N", "東京都庁    7", "x         100"])
        #expect(table.lines(width: 11).map(\.text) == ["NAME      N", "東京…     7", "x       100"])
        #expect(table.lines(width: 8).map(\.text) == ["NAME", "東京都庁", "x"])
    }

    @Test func aBodyIsMadeSafeWhereverItIsSplit() {
        let body = Data("東\r\n\t\u{1B}[2J\u{9B}🍵\rz".utf8)
        for split in 0...body.count {
            var sanitizer = BodySanitizer(isUnicode: true)
            let shown =
                sanitizer.sanitize(body.prefix(split)) + sanitizer.sanitize(body.dropFirst(split)) + sanitizer.finish()
            #expect(String(decoding: shown, as: UTF8.self) == "東\n\t\\x1b[2J\\u{9b}🍵\\x0dz\n")
        }
    }

    @Test func jsonIsEscapedAndKeepsItsMeaning() {
        #expect("\"\u{9B}🍵\"".asSafeJSON(isUnicode: false) == #""\u009b\ud83c\udf75""#)
    }

    @Test func progressSaysHowFarAndHowLong() {
        let line = ProgressMeter.line("Queueing", done: 10 << 20, total: 40 << 20, elapsed: .seconds(2), width: 78)
        #expect(line.text == "Queueing ████░░░░░░░░░░░░ 25%  10 MiB of 40 MiB  5 MiB/s  6s left")
    }
}
