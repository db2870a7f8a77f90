import NetQueueCore
import NetQueueWire
import Testing

@testable import NetQueueCommand

@Suite struct ViewTests {
    @Test func statusGivesCauseAndCure() {
        #expect(
            StatusSummary(status: sampleStatus(), width: 80).lines.map(\.text).joined(separator: "\n") == """
                Jobs     12,400 waiting · 40 delivered · 1 failed
                Storage  sqlite · 3 MiB of 10 GiB · 20 GiB free on disk
                Cache    0 responses · 0 B of 1 GiB

                DESTINATION           STATE      FOR    JOBS  OLDEST  NEXT TRY  RATE  DRAIN
                https://shop.example  offline  3h 4m  12,000   3h 5m  in 12s
                https://logs.example  online             400                    50/s     8s

                1 problem

                ● https://shop.example is offline.
                  To try now:
                    netqueue flush
                """)
    }

    @Test(arguments: [40, 80, 200])
    func viewsFitTheirWidth(width: Int) {
        let long = String(repeating: "東京 station", count: 20)
        let lines =
            StatusSummary(status: sampleStatus(text: long), width: width).lines
            + JobList.table([sampleJob(1, text: long)], now: now).lines(width: width)
        #expect(lines.filter { $0.width > width }.map(\.text) == [])
    }

    @Test func outsideTextEmitsNoControlSequence() {
        var event = EventView(type: "job", at: now)
        event.error = hostile
        let views = [
            StatusSummary(status: sampleStatus(text: hostile), width: 200).lines,
            JobList.table([sampleJob(1, text: hostile)], now: now).lines(width: nil),
            JobDetail(job: sampleJob(1, text: hostile), now: now, width: 200).lines,
            DoctorReport(checks: [.failed(hostile, hostile, cure: hostile, command: hostile)]).lines(width: 200),
            [event.line],
        ]
        for view in views {
            let text = view.map { $0.rendered(for: OutputCapabilities()) }.joined()
            #expect(text.contains("\\x1b]0;owned") && !text.unicodeScalars.contains { $0.isControl })
        }
    }

    @Test func aCureIsFoldedOnlyWhereAShellWouldJoinIt() {
        let command = #"netqueue retry --state failed --group 'it'\''s  --a\' --reason rejected"#
        #expect(command.foldedAsCommand(to: 80) == [command])
        #expect(
            command.foldedAsCommand(to: 20) == [
                #"netqueue retry \"#, #"  --state failed \"#, #"  --group 'it'\''s  --a\' \"#, "  --reason rejected",
            ])
    }

    @Test func aTightListKeepsTheEndOfEachPath() {
        let row = JobList.table([sampleJob(42)], now: now).lines(width: 72).last?.text
        #expect(row?.hasSuffix("POST shop.example/api/sales/42") == true)
        #expect(TextLine("POST shop.example/api/sales/42").elided(to: 20).text == "POST shop.e…sales/42")
    }
}
