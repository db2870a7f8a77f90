import Testing

@testable import NetQueueDaemon

@Suite struct PrometheusTextTests {
    @Test func outsideTextNeitherBreaksALabelNorRepeatsASeries() {
        var page = PrometheusText()
        page.add(.gauge, "x", "Help.", series: [([("g", "\"\u{301}\n")], 1), ([("g", "\"\u{301}\\x0a")], 2)])
        page.add(.gauge, "unknown", "Help.", nil)
        #expect(
            page.text == "# HELP netqueue_x Help.\n# TYPE netqueue_x gauge\nnetqueue_x{g=\"\\\"\u{301}\\\\x0a\"} 1\n")
    }
}
