import NetQueueCore
import NetQueueJobs

extension LinkSettings {
    /// Below this, a single request's headers would take longer than most servers wait.
    private static let leastBandwidth = 100

    /// Reads the `[link]` table.
    mutating func read(_ table: ConfigTable) throws {
        try table.read("budget", into: &budget) { setting in
            let (size, period) = try setting.sizePerPeriod("a budget", example: "500MB/30d")
            if try setting.text().trimmed.lowercased().hasSuffix("m") {
                throw setting.error("m stands for minutes; write a month as 30d, and a few minutes in seconds")
            }
            return Budget(size: size, period: period)
        }
        try table.read("bandwidth", into: &bandwidth) { setting in
            // Other sizes are read in any case, but a link's speed is often given in bits.
            if try setting.text("a bandwidth in quotes, such as \"200KB/s\"").contains("b") {
                throw setting.error("b may mean bits; write bytes with a capital B, so 1 Mbit/s is \"125KB/s\"")
            }
            let (size, period) = try setting.sizePerPeriod("a bandwidth", example: "200KB/s")
            let rate = Double(size) / period.seconds
            guard rate >= Double(Self.leastBandwidth) else {
                throw setting.error("the bandwidth must be at least \(Self.leastBandwidth)B/s")
            }
            return Int(min(rate, 0x1p50))
        }
        try table.refuseUnknownKeys()
    }
}

extension ConfigSetting {
    func metering() throws -> Metering {
        try Metering(parsing: text(#""wait", "allow", "always" or a duration such as "6h""#))
    }

    /// Reads a size, a slash and a period, whose number may be left out.
    fileprivate func sizePerPeriod(_ kind: String, example: String) throws -> (size: Int, period: Duration) {
        let text = try text("\(kind) in quotes, such as \(example.quoted)")
        guard let (amount, span) = text.cut(at: "/"), let period = Duration(period: span) else {
            throw error("\(text.quoted) is not \(kind); write a size, a slash and a period, as in \(example)")
        }
        let size = try Int(parsingSize: amount)
        guard size > 0 else { throw error("the size must be more than zero") }
        return (size, period)
    }
}

extension Duration {
    /// Reads what follows the slash of a rate, such as "s" or "10m". Nil unless it is a duration above zero.
    init?(period text: String) {
        guard let period = (try? Duration(parsing: text)) ?? (try? Duration(parsing: "1" + text)), period > .zero else {
            return nil
        }
        self = period
    }
}
