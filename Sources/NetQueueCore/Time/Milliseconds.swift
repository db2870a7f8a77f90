import FoundationEssentials

extension Duration {
    package var seconds: Double { Double(components.seconds) + Double(components.attoseconds) / 1e18 }

    /// Whole milliseconds, rounded up so that a wait is never cut short, and clamped.
    package var milliseconds: Int { Int(clamping: (attoseconds + 999_999_999_999_999) / 1_000_000_000_000_000) }
}

extension Date {
    package init(milliseconds: Int) { self.init(timeIntervalSince1970: Double(milliseconds) / 1000) }

    /// Milliseconds since 1970, clamped to what a calendar can show.
    package var milliseconds: Int {
        let value = (timeIntervalSince1970 * 1000).rounded()
        return value.isNaN ? 0 : Int(min(max(value, -62_135_596_800_000), 253_402_300_799_000))
    }
}
