// swift-tools-version: 6.2
import PackageDescription

let package = Package(
    name: "Examples",
    dependencies: [.package(name: "netqueue", path: "..")],
    targets: [
        .executableTarget(name: "Todo", dependencies: [.product(name: "NetQueue", package: "netqueue")])
    ]
)
