class ImportJob < SpikeJob
  FEED = JSON.generate(Array.new(200) { |n| { sku: "sku-#{n}", text: "word " * 400 } })

  def take(held, kib)
    (kib / 400 + 1).times { held << JSON.parse(FEED) } # grows
  end
end
