class Statement
  PAGE = "a line of the statement\n" * 43

  def initialize
    @text = +""
  end

  def add_pages(count)
    count.times { @text << PAGE } # grows
  end
end
