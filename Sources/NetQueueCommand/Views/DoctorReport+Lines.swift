import NetQueueWire

extension DoctorReport {
    func lines(width: Int, socket: String? = nil) -> [Line] {
        let nameWidth = min(24, checks.map { Line($0.name).width }.max() ?? 0)
        let indent = 6 + nameWidth + 2
        let rows = checks.flatMap { check -> [Line] in
            let mark = check.ok ? Line("ok", .good) : Line("FAIL", .bad)
            let start = (mark.padded(to: 6) + Line(check.name).truncated(to: nameWidth)).padded(to: indent)
            var cure = Cure(check.cure ?? "", command: check.command)
            if let socket { cure = cure.addressing(socket: socket) }
            let command = cure.commandLines(width: .max).indented(by: 2)
            let text = [check.detail, cure.advice].flatMap { $0.lines(width: width - indent) } + command
            return [start + (text.first ?? "")] + Array(text.dropFirst()).indented(by: indent)
        }
        let failures = checks.count { !$0.ok }
        return rows + ["", failures == 0 ? "All is well." : Line("\(failures.of("check")) failed.", .strong)]
    }
}
